"""Sphinx settings. The API and command pages are read from the installed package."""

import subprocess
import sys

from docutils import nodes
from docutils.parsers.rst import Directive

import cycnn

project = "cycnn"
copyright = "the cycnn authors"
release = cycnn.__version__

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = f"cycnn {release}"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
myst_heading_anchors = 3

nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_show_tb = True
nb_execution_timeout = 300  # seconds a cell
nb_merge_streams = True

default_role = "py:obj"
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # they name traced values, where users pass arrays
autodoc_preserve_defaults = True
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = napoleon_use_rtype = False  # types are prose, not links


class CommandHelp(Directive):
    """Shows what ``cycnn COMMAND --help`` prints."""

    required_arguments = 1

    def run(self):
        command = [sys.executable, "-m", "cycnn", *self.arguments, "--help"]
        text = subprocess.check_output(command, text=True)
        return [nodes.literal_block(text, text, language="text")]


def skip_tuple_fields(app, what, name, member, skip, options):
    """Python documents each as "Alias for field number N"."""
    return (member.__doc__ or "").startswith("Alias for field number") or None


def setup(app):
    app.connect("autodoc-skip-member", skip_tuple_fields)
    app.add_directive("command-help", CommandHelp)
