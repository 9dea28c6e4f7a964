"""Sphinx's settings. The site is built from the repository's root, so that the pages' relative links hold in both."""

import calib

# Autodoc rewrites the annotations of pydantic's base class, after which no further model can be defined.
_loaded = [getattr(calib, name) for name in calib.__all__]

project, release = "nucalib", calib.__version__
root_doc = "docs/index"
include_patterns = ["docs/*.md", "docs/*.rst", "C*.md", "simulations/*/README.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
suppress_warnings = ["misc.highlighting_failure"]
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
autodoc_default_options = {"members": True, "exclude-members": "model_config, model_post_init"}
toc_object_entries_show_parents = "hide"
html_theme = "furo"
html_title = "nucalib"
html_static_path = html_css_files = ["site.css"]
html_show_copyright = html_copy_source = False


def setup(app):
    from pygments.lexers import TextLexer

    app.add_lexer("csv", TextLexer)
