"""The learned rotation, and the screen that costly candidates pass."""

import numpy as np
import pytest
from emulation.made_up_runs import design, error, fit, rms_pull
from scipy.optimize import minimize

from calib.emulation.selection import search
from calib.emulation.selection.rotation import unmixing

MIXING = np.random.default_rng(0).normal(size=(4, 9))
X, ELSEWHERE = design(60, 4), np.random.default_rng(1).random((300, 4))


def mixed(x):
    """Four mechanisms with a parameter each, all of which every observable feels."""
    return np.sin(5 * x + np.arange(4)) @ MIXING


def test_the_unmixing_is_the_maximum_that_a_general_optimiser_finds():
    roots = np.random.default_rng(2).normal(size=(3, 3, 3))
    forms = roots @ roots.mT

    def loss(flat):
        matrix = flat.reshape(3, 3)
        return 0.5 * np.einsum("aj,jab,bj", matrix, forms, matrix) - np.linalg.slogdet(matrix)[1]

    found = unmixing(forms).ravel()
    assert loss(found) == pytest.approx(minimize(loss, found).fun, abs=1e-3)
    assert loss(found) < loss(np.eye(3).ravel()) - 1


def test_the_rotation_is_chosen_where_the_observables_mix_simple_mechanisms():
    rotated, plain = (fit(X, mixed(X), kernel="rbf", basis=basis) for basis in ("auto", "components"))
    assert "rotated" in max(rotated.choice.candidates, key=lambda each: each.weight).name
    assert error(rotated, mixed, ELSEWHERE) < error(plain, mixed, ELSEWHERE) / 3
    assert rms_pull(rotated, mixed, ELSEWHERE) < 1.5
    assert "adding too little: one process per observable" in rotated.choice.summary
    assert error(rotated.refit(rotated.runs), mixed, ELSEWHERE) < error(plain, mixed, ELSEWHERE) / 3


def test_one_process_an_observable_passes_the_screen_where_each_has_its_own_mechanism():
    def apart(x):
        return np.hstack([np.sin(k * x + k) for k in (3, 4, 5, 6)])

    emulator = fit(X, apart(X), kernel="rbf")
    assert "one process per observable" in max(emulator.choice.candidates, key=lambda each: each.weight).name


@pytest.mark.parametrize("alike", [True, False])
def test_a_few_observables_of_many_can_drop_one_process_for_each(alike, monkeypatch):
    fitted, fit_member = [], search.fit_member

    def counted(candidate, task, *others):
        fitted.extend([task.sample.outputs.shape[1]] * (candidate.basis == "observables"))
        return fit_member(candidate, task, *others)

    monkeypatch.setattr(search, "fit_member", counted)
    apart = np.hstack([np.sin(k * X + k) for k in np.linspace(3, 9, 8)])
    emulator = fit(
        X, np.sin(5 * X) @ np.random.default_rng(0).normal(size=(4, 32)) if alike else apart, kernel="rbf"
    )
    best = max(emulator.choice.candidates, key=lambda each: each.weight).name
    assert (max(fitted), "per observable" in best) == ((12, False) if alike else (32, True))
