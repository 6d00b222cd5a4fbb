"""Work that is spread out: shards, GPU indices, torchrun and Ray."""
