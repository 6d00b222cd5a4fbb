import torch


def lookup(table, index):
    return table[index]


torch.set_num_threads(1)
compiled = torch.compile(lookup, backend="eager", dynamic=True)
with torch.no_grad():
    compiled(torch.ones(5, 4), torch.tensor([0, 1, 2]))
    compiled(torch.ones(6, 4), torch.tensor([0, 9, 2]))
