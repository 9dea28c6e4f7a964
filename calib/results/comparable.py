"""Whether two results are fits to the same data, as a Bayes factor or an average needs."""

from calib.core.likelihood import Likelihood
from calib.inference.densities.external import ExternalLikelihood
from calib.inference.likelihoods.function import FunctionLikelihood
from calib.results.origin import MEASUREMENTS, Origin, aspects_of
from calib.results.result import Result


def why_incomparable(one: Result, other: Result, same_data: bool) -> str:
    """Why two results are not fits to the same data; empty if they are.

    `same_data` is the user's word for the data inside their own likelihoods.
    """
    first, second = _fitted(one), _fitted(other)
    if first is None or second is None:
        return "one has no record of the data that it fits"
    if first[0] != second[0]:
        return "they fit different data"
    if (first[1] or second[1]) and not (same_data or _same_functions(one, other)):
        return "their own likelihoods may hold different data. If they do not, say so with `same_data`"
    return ""


def _fitted(result: Result) -> tuple[str, bool] | None:
    """The aspect of its identity that holds the measurements, and whether there is a further likelihood."""
    if calibration := result.findings.calibration:
        return aspects_of(calibration)[MEASUREMENTS], calibration.log_likelihood is not None
    stored = result.findings.extras.get("identity")
    return (
        (stored.identity.aspects[MEASUREMENTS], stored.own_likelihood) if isinstance(stored, Origin) else None
    )


def _same_functions(one: Result, other: Result) -> bool:
    """Whether two log-likelihoods are the same code with the same inputs, since their data cannot be seen."""
    first, second = one.findings.calibration, other.findings.calibration
    if not (first and second and first.log_likelihood and second.log_likelihood):
        return False
    fixed, others = first.parameters.fixed, second.parameters.fixed
    functions = [term for term in first.log_likelihood.terms if not isinstance(term, ExternalLikelihood)]
    return _identities(first.log_likelihood) == _identities(second.log_likelihood) and (
        not functions
        or (
            one.provenance.read_by_code == other.provenance.read_by_code
            # A fixed value may choose the data.
            and all(
                fixed[name] == others[name]
                for term in functions
                for name in {*term.parameters} & {*fixed} & {*others}
            )
        )
    )


def _identities(likelihood: Likelihood) -> list[object]:
    return [
        term.function.function
        if isinstance(term, FunctionLikelihood)
        else term.content
        if isinstance(term, ExternalLikelihood)
        else id(term)
        for term in likelihood.terms
    ]
