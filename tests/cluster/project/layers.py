def project(x, weight):
    return (x @ weight).relu()
