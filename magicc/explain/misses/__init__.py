"""Why a graph was not found on disk: the table of reasons, and the diff against the nearest entry."""
