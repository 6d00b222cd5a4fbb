"""YAML to a validated `Config`, with the file and line in every error."""

from magicc.config.dump import to_document
from magicc.config.load import config_file_of, from_document, from_node, load_config
from magicc.config.points import parse_point

__all__ = ["config_file_of", "from_document", "from_node", "load_config", "parse_point", "to_document"]
