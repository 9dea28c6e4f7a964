"""Users' labels as LaTeX that compiles without packages, and can do nothing but print."""

import re
import unicodedata

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_ORDINARY = (
    "varepsilon vartheta varrho varphi ell hbar infty partial nabla prime ast star dagger circ odot perp "
    "parallel pm mp times cdot sim simeq approx propto equiv le leq ge geq ll gg to rightarrow"
)
_OTHER = "langle rangle ne neq sum int log ln exp max min sin cos tan rm it bf cal quad { } , ; ! % | _"
_FONTS = "mathrm mathit mathbf mathcal mathsf"
_ARGUMENTS = (
    dict.fromkeys([*f"{_GREEK} {_ORDINARY} {_OTHER}".split(), " "], 0)
    | dict.fromkeys(f"{_FONTS} hat bar tilde vec dot overline sqrt".split(), 1)
    | {"frac": 2}
)
_NEEDS_NO_BRACES = frozenset(f"{_GREEK} {_ORDINARY} {_FONTS}".split())
_CHARACTERS = (
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {
        unicodedata.lookup(
            f"GREEK {'CAPITAL' if name.istitle() else 'SMALL'} LETTER {name.upper().replace('MBD', 'MD')}"
        ): f"$\\{name}$"
        for name in _GREEK.split()
    }
    | {character: f"$^{{{plain}}}$" for character, plain in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", "0123456789+-", strict=True)}
    | {character: f"$_{{{digit}}}$" for digit, character in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {"\\": r"$\backslash$", "^": r"\^{}", "~": r"$\sim$", "−": "$-$", "±": r"$\pm$", "×": r"$\times$"}
    | {"µ": r"$\mu$", "·": r"$\cdot$", "°": r"$^\circ$", "ħ": r"$\hbar$", "ℏ": r"$\hbar$", "☉": r"$\odot$"}
)
_TOKEN = re.compile(r"\\[A-Za-z]+|\\.|\S")


def latex_text(text: str, maths: bool = True) -> str:
    """A text escaped for LaTeX. With `maths`, parts between dollars are kept if they are plain, valid formulas."""
    return "".join(
        f"${part}$" if formula else "".join(map(_character, part)) for part, formula in _parts(text, maths)
    )


def latex_maths(text: str, maths: bool = True) -> str:
    """The same for use inside a formula, in what both LaTeX and matplotlib understand."""
    return "".join(
        part if formula else rf"\mathrm{{{''.join(map(_maths_character, part))}}}"
        for part, formula in _parts(text, maths)
    )


def _parts(text: str, maths: bool) -> list[tuple[str, bool]]:
    """Pieces of the text, and whether each is a formula."""
    text = " ".join(text.split())
    pieces = re.sub(r"\\text(?:rm)?(?=\{)", r"\\mathrm", re.sub(r"\\(?:left|right)\b\.?", "", text)).split(
        "$"
    )
    if not (maths and len(pieces) % 2 and all(map(_is_plain_formula, pieces[1::2]))):
        pieces = [text]
    return [(piece, index % 2 == 1) for index, piece in enumerate(pieces) if piece]


def _character(character: str) -> str:
    if character in _CHARACTERS:
        return _CHARACTERS[character]
    # Basic LaTeX sets the letters of Western European languages, and no others.
    known = character.isascii() or (
        ord(character) < 0x100 and character.isalpha() and character not in "ðÐþÞ"
    )
    return character if known and character.isprintable() else "?"


def _maths_character(character: str) -> str:
    text = {" ": "\\ ", "^": r"\wedge ", "&": "+", "'": "{'}"}.get(character) or _character(character)
    return f"{{{text[1:-1]}}}" if text.startswith("$") else text


def _is_plain_formula(formula: str) -> bool:
    """Whether it has only known commands, each with its arguments, balanced braces and no double script."""
    tokens = _TOKEN.findall(formula)[::-1]

    def item() -> bool:
        token = tokens.pop()
        if token == "{":
            return sequence() and bool(tokens) and tokens.pop() == "}"
        if token.startswith("\\"):
            count = _ARGUMENTS.get(token[1:])
            return count is not None and all(argument(fonts=False) for _ in range(count))
        return token.isascii() and token.isprintable() and token not in "#%&^_}"

    def argument(fonts: bool) -> bool:
        token = tokens[-1] if tokens else "["
        if token.startswith("\\"):
            return token[1:] in _NEEDS_NO_BRACES and (fonts or not _ARGUMENTS[token[1:]]) and item()
        return token not in "['~" and item()

    def sequence() -> bool:
        scripts = ""
        while tokens and tokens[-1] != "}":
            scripts = scripts + tokens.pop() if tokens[-1] in ("^", "_", "'") else ""
            # A prime is a superscript, which more primes and one ^ may follow at once.
            raised = re.sub(r"'+\^?", "^", scripts)
            if len(set(raised)) < len(raised):
                return False
            if not (scripts.endswith("'") or (argument(fonts=True) if scripts else item())):
                return False
        return True

    return 0 < len(tokens) < 200 and not re.search(r"'\s+['^]", formula) and sequence() and not tokens
