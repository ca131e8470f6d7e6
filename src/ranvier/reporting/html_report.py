"""`Report`: renders its contents as an HTML page."""

import io
import re
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from ranvier.files import open_atomic
from ranvier.option_names import format_option
from ranvier.reporting import formatting
from ranvier.reporting.contents import ReportContents
from ranvier.typing import FilePath

_MAX_TEXT_LENGTH, _MAX_COMMAND_LENGTH = 600, 20_000
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9.5,
    "text.color": "#1c2530",
    "axes.labelcolor": "#55606e",
    "axes.edgecolor": "#b8c0ca",
    "xtick.color": "#b8c0ca",
    "ytick.color": "#b8c0ca",
    "xtick.labelcolor": "#55606e",
    "ytick.labelcolor": "#55606e",
    # Hinting is slow, and Matplotlib only measures the text.
    "text.hinting": "no_hinting",
}


class Report(ReportContents):
    """The result of `report`. The functions of `ranvier.reporting.plots` draw its figures."""

    @cached_property
    def html(self) -> str:
        """A self-contained document, with no scripts or external resources."""
        from ranvier.reporting import plots  # Matplotlib is slow to import.

        environment = Environment(
            loader=PackageLoader(__package__, "templates"),
            autoescape=True,
            undefined=StrictUndefined,
            finalize=_sanitize_value,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters.update(
            format_number=formatting.format_number,
            format_estimate=formatting.format_estimate,
            truncate_text=formatting.truncate_text,
            format_count=formatting.format_count,
        )
        command_lines = self.command[:_MAX_COMMAND_LENGTH].split("\n")
        return environment.get_template("page.html").render(
            report=self,
            plots=plots,
            render_svg=self._render_svg,
            model_labels=formatting.MODEL_LABELS,
            show_rows_option=format_option("show_rows", True),
            command=Markup("\n").join(map(formatting.escape_control_characters, command_lines)),
        )

    def save(self, path: FilePath) -> None:
        """Write the page to ``path`` atomically: a failure leaves an existing file unchanged."""
        content = self.html.encode()
        with open_atomic(path) as file:
            file.write(content)

    def _repr_html_(self) -> str:
        """Use an iframe, which isolates the page's CSS from the notebook's."""
        style = "width: 100%; height: 720px; border: 1px solid #dde2e8; resize: vertical"
        return (
            f'<iframe title="Report" sandbox style="{style}" srcdoc="{escape(self.html)}"></iframe>'
        )

    def __str__(self) -> str:
        return self.verdict

    def __repr__(self) -> str:
        count = formatting.format_count(len(self.findings), "finding")
        return f"<Report on {self.description}; {count}. Use .save('report.html') to read it.>"

    def _render_svg(
        self, plot: Callable[..., None], size: tuple[float, float], *args: Any
    ) -> Markup:
        import matplotlib
        from matplotlib.figure import Figure

        style: Any = _STYLE | {"svg.hashsalt": f"{plot.__name__}{args}"}
        buffer = io.StringIO()
        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rcdefaults()
            matplotlib.rcParams.update(style)
            # The browser draws the text, with its own fonts.
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            figure = Figure(size, frameon=False)
            plot(self, figure.add_subplot(), *args)
            figure.tight_layout(pad=0.5)
            figure.set_layout_engine(None)  # With any engine, saving draws twice.
            no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(buffer, format="svg", dpi=144, metadata=no_metadata)
        svg = buffer.getvalue()
        # Every figure numbers its groups from 1, but HTML ids must be unique.
        return Markup(re.sub(r'<g id="\w+"', "<g", svg[svg.index("<svg") :]))


def _sanitize_value(value: Any) -> Any:
    return value if isinstance(value, Markup) else formatting.truncate_text(value, _MAX_TEXT_LENGTH)
