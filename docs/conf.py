"""Sphinx settings. Build with ``python -m sphinx -W docs site``."""

import ssl_rates

project = "ssl_rates"
release = ssl_rates.__version__
html_title = f"{project} {release}"
html_theme = "furo"
html_theme_options = {"light_css_variables": {"code-font-size": "74%"}}  # fits 100 columns
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_show_copyright = False
html_show_sourcelink = False

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "literal"  # docstrings put names in single backticks
smartquotes = False  # and options in straight quotes
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]  # keeps the last `_` of a name
napoleon_attr_annotations = False
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"
