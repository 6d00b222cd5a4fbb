"""A hook of MkDocs: a link into the checkout has no page on the site, so only its text stays."""

import re
from pathlib import Path


def on_page_markdown(markdown, page, config, files):
    def unlink(link):
        target = (Path(page.file.abs_src_path).parent / link[2]).resolve()
        return link[1] if target.exists() and not target.is_relative_to(Path(config.docs_dir).resolve()) else link[0]

    return re.sub(r"\[([^][]*)\]\((\.\./[^)#]*)[^)]*\)", unlink, markdown)
