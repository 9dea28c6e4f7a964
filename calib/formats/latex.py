"""Users' labels as LaTeX that compiles without packages, and can do nothing but print."""

import re
import unicodedata

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SYMBOLS = (
    "varepsilon vartheta varrho varphi ell hbar infty partial nabla prime ast star dagger circ odot perp "
    "parallel pm mp times cdot sim simeq approx propto equiv le leq ge geq ll gg ne neq to rightarrow langle "
    "rangle sum int log ln exp max min sin cos tan rm it bf cal quad"
)
_WITH_ARGUMENT = "mathrm mathit mathbf mathcal mathsf textrm hat bar tilde vec dot overline sqrt"
_ARGUMENTS = (
    dict.fromkeys(f"{_GREEK} {_SYMBOLS} {{ }} , ; ! % | _".split(), 0)
    | dict.fromkeys(_WITH_ARGUMENT.split(), 1)
    | {" ": 0, "frac": 2}
)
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
    """For running text. With `maths`, parts between dollars are kept if they are plain, valid formulas."""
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
    pieces = text.replace(r"\text{", r"\mathrm{").split("$")
    if not (maths and len(pieces) % 2 and all(map(_is_plain_formula, pieces[1::2]))):
        pieces = [text]
    return [(piece, index % 2 == 1) for index, piece in enumerate(pieces) if piece]


def _character(character: str) -> str:
    if character in _CHARACTERS:
        return _CHARACTERS[character]
    return character if character.isprintable() and ord(character) < 0x100 else "?"


def _maths_character(character: str) -> str:
    text = {" ": "\\ ", "^": r"\wedge ", "&": "+", "'": "{'}"}.get(character) or _character(character)
    return f"{{{text[1:-1]}}}" if text.startswith("$") else text


def _is_plain_formula(formula: str) -> bool:
    """Whether it has only known commands, each with its arguments, balanced braces and no double script."""
    tokens = _TOKEN.findall(formula)[::-1]

    def argument() -> bool:
        if not tokens:
            return False
        token = tokens.pop()
        if token == "{":
            return sequence() and bool(tokens) and tokens.pop() == "}"
        if token.startswith("\\"):
            count = _ARGUMENTS.get(token[1:])
            return count is not None and all(argument() for _ in range(count))
        return token.isascii() and token.isprintable() and token not in "#%&^_}"

    def sequence() -> bool:
        scripts = ""
        while tokens and tokens[-1] != "}":
            scripts = scripts + tokens.pop() if tokens[-1] in ("^", "_") else ""
            if len(set(scripts)) < len(scripts) or not argument():
                return False
        return True

    return 0 < len(tokens) < 200 and sequence() and not tokens
