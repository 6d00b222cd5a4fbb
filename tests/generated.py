"""Random expressions for the seeded property tests."""


def random_number(generator, names, depth):
    if depth == 0 or generator.random() < 0.25:
        return generator.choice([*names, *names, str(generator.randint(0, 5))])
    left, right = (random_number(generator, names, depth - 1) for _ in range(2))
    divisor = generator.choice([2, 3, 4, -3])
    forms = [f"({left} + {right})", f"({left} - {right})", f"({left} * {right})", f"({left} // {divisor})"]
    forms += [f"({left} % {divisor})", f"min({left}, {right})", f"max({left}, {right})", f"abs({left})"]
    forms += [f"({left} // (abs({right}) + 1))", f"({left} % (-1 - abs({right})))"]
    return generator.choice(forms)


def random_condition(generator, names, depth=1):
    if depth and generator.random() < 0.4:
        left, right = (random_condition(generator, names, depth - 1) for _ in range(2))
        return generator.choice([f"({left}) and ({right})", f"({left}) or ({right})", f"not ({left})"])
    sign = generator.choice(["==", "!=", "<", "<=", ">", ">="])
    return f"{random_number(generator, names, 2)} {sign} {random_number(generator, names, 1)}"
