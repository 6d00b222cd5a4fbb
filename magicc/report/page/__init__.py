"""A conclusion as one HTML page. It runs no script and fetches nothing."""

from magicc.report.page.document import html_page

__all__ = ["html_page"]
