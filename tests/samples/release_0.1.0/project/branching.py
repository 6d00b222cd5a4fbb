def scale(x):
    if x.shape[0] > 8:
        return x * 2
    return x * 3


def build():
    return scale
