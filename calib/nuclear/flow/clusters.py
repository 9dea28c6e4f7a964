"""The isospin-dependent spanning tree: nucleons close in both position and momentum are linked."""

import numpy as np

from calib.core.arrays import Array, Indices, Mask
from calib.core.errors import InputError
from calib.nuclear.events.event import Event
from calib.nuclear.flow.settings import TallySettings


def free_protons(event: Event, settings: TallySettings) -> Indices:
    """The protons without a link. Finding them needs no tree, and no links between neutrons."""
    protons = np.flatnonzero(event.is_proton)
    free = np.ones(len(protons), dtype=bool)
    free[_links(event, protons, settings.r_pp, settings.r_np, settings.p_link)[0]] = False
    return protons[free]


def clusters(event: Event, settings: TallySettings) -> Indices:
    """For each nucleon, the number of the cluster that it belongs to."""
    from scipy.sparse.csgraph import connected_components

    linked: Mask = np.zeros((len(event.is_proton),) * 2, dtype=bool)
    for species, to_proton, to_neutron in (
        (event.is_proton, settings.r_pp, settings.r_np),
        (~event.is_proton, settings.r_np, settings.r_nn),
    ):
        members = np.flatnonzero(species)
        member, partner = _links(event, members, to_proton, to_neutron, settings.p_link)
        linked[members[member], partner] = True
    return np.asarray(connected_components(linked, directed=False)[1], dtype=np.intp)


def _links(
    event: Event, members: Indices, to_proton: float, to_neutron: float, p_link: float
) -> tuple[Indices, Indices]:
    """Each link of one of `members`, as its place among them and the partner's place in the event."""
    if event.position is None:
        raise InputError(
            "free protons cannot be found, because the nucleons' positions at a common time are not known",
            remedy="Analyse all protons instead.",
        )
    linked = _within(event.position, members, np.where(event.is_proton, to_proton, to_neutron))
    linked &= _within(event.momentum, members, p_link)
    linked[np.arange(len(members)), members] = False
    return np.divmod(np.flatnonzero(linked), max(len(event.is_proton), 1))


def _within(points: Array, members: Indices, reach: Array | float) -> Mask:
    """Whether each member is nearer to each point than that point's reach."""
    # One matrix product gives |a|^2 - 2 a.b + |b|^2 - reach^2 for all pairs; float32 would cancel badly.
    right = np.empty((5, len(points)))
    right[:3] = points.T
    square = np.einsum("ij,ij->j", right[:3], right[:3])
    right[3], right[4] = 1, square - reach**2
    left = np.empty((len(members), 5))
    left[:, :3], left[:, 3], left[:, 4] = -2 * points[members], square[members], 1
    return left @ right < 0
