"""Attention scores with a bias."""

import torch


def scores(bias, queries, keys):
    return torch.baddbmm(bias, queries, keys)


def build():
    return scores
