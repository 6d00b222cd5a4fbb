def mean(x):
    return x.sum(0) / len(x)


def build():
    return mean
