"""Every use of a private torch name. Each module probes for what it needs and has a contract test."""
