"""Users' labels for the tables of a page, with their $mathematics$ as HTML."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from unicodedata import combining

from markupsafe import Markup, escape
from matplotlib.mathtext import get_unicode_index

from calib.core.posterior import Posterior
from calib.fitting.term import Term
from calib.report.style import typeset

_MATHEMATICS = re.compile(r"(?<!\\)\$(.+?)(?<!\\)\$")
_SPACES = re.compile(r"\\[,;: ]|~")
_FONTS = re.compile(r"\\(?:math[a-z]+|text[a-z]*|operatorname|rm|it|bf|left|right)(?![A-Za-z])\s*")
_SYMBOL = re.compile(r"(\\[A-Za-z]+)\s*")
_SCRIPT = re.compile(r"([_^])(?:\{([^{}]*)\}|([^{}&]))")
_ACCENT = re.compile(r"([\u0300-\u036f\u20d0-\u20ff])(?:\{([^\W_])\}|([^\W_]))")
_GROUP = re.compile(r"(?<![_^])\{([^{}]*)\}")
_NAME, _BRACKETED = (
    re.compile(rf"({start})(.+?)({end}*|\^[\d.]+)") for start, end in (("", "[.,;:]"), (r"\(?", "[.,;:)]"))
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[AI]|[\d.]+")


def labels_of(posterior: Posterior, terms: Iterable[Term] = ()) -> dict[str, str]:
    """The labels by name, without any that several names share or of a name with several, which would be ambiguous."""
    quantities = {name: posterior.quantity(name) for name in posterior.names}
    pairs = {(name, quantity.label) for name, quantity in quantities.items() if quantity.label}
    pairs |= {pair for term in terms for data in (term.data, term.held_out) for pair in data.labels.items()}
    uses = Counter(text for pair in pairs for text in set(pair))
    units = {quantity.unit: quantity.unit for quantity in quantities.values()}
    return units | {name: label for name, label in pairs if uses[name] == uses[label] == 1}


def labelled(text: str, labels: Mapping[str, Markup]) -> Markup:
    """A sentence as HTML, with labels in place of the names in it. A name that may be a word of the sentence stays."""

    def shown(word: str) -> Markup:
        for found in (_NAME.fullmatch(word), _BRACKETED.fullmatch(word)):
            if found and (name := found[2]) in labels and labels[name] != name and not _WORD.fullmatch(name):
                return Markup('{}<span class="name" title="{}">{}</span>{}').format(
                    found[1], name, labels[name], found[3]
                )
        return escape(word)

    return Markup("").join(map(shown, re.split(r"(ln [BZ]\b|\s+)", text))) if labels else escape(text)


def as_html(label: str) -> Markup | None:
    """A label as HTML; None if it needs more than symbols, subscripts and superscripts."""
    if typeset(label) != label:
        return escape(label)
    parts = _MATHEMATICS.split(label)
    try:
        return Markup("").join(
            _formula(part) if index % 2 else part.replace(r"\$", "$") for index, part in enumerate(parts)
        )
    except ValueError:
        return None


def _formula(source: str) -> Markup:
    text = _FONTS.sub("", _SPACES.sub("\N{THIN SPACE}", source))
    text = str(escape(_SYMBOL.sub(lambda found: chr(get_unicode_index(found[1])), text)))
    # Unicode puts an accent after its letter.
    text, accents = _ACCENT.subn(lambda found: (found[2] or found[3]) + found[1], text)
    if accents != sum(map(bool, map(combining, text))):
        raise ValueError(source)
    for _ in range(text.count("{") + 1):
        text = _GROUP.sub(r"\1", _SCRIPT.sub(_script, text))
    if re.search(r"[\\_^]", text):
        raise ValueError(source)
    return Markup(text.replace("-", "\N{MINUS SIGN}"))


def _script(found: re.Match[str]) -> str:
    tag = "sub" if found[1] == "_" else "sup"
    return f"<{tag}>{found[2] or found[3] or ''}</{tag}>"
