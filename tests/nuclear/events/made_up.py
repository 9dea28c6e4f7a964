"""Events with a known flow, which are no physics, and writers of the file layouts."""

import math

import numpy as np

from calib.nuclear.events.event import Collision, Event
from calib.nuclear.flow.tally import Tallier

GOLD = Collision(0.4)
MASS = 0.938
TRUTH = {"v11": 0.35, "v13": -0.1, "v20": -0.08, "v22": 0.1, "v24": 0.0}


def make_event(rng, nucleons=394, impact=4.5, truth=TRUTH, fluctuation=0.0):
    """Flat in y0. With `fluctuation`, up to 0.5, each event scales its flow by a factor of mean 1."""
    y0 = rng.uniform(-1.1, 1.1, nucleons)
    scale = 1 + fluctuation * rng.choice([-1, 1])
    inner = np.clip(y0, -0.8, 0.8)
    v1 = scale * (truth["v11"] * inner + truth["v13"] * inner**3)
    v2 = scale * (truth["v20"] + truth["v22"] * inner**2 + truth["v24"] * inner**4)
    phi, pending = np.empty(nucleons), np.arange(nucleons)
    while pending.size:
        phi[pending] = trial = rng.uniform(-np.pi, np.pi, pending.size)
        density = 1 + 2 * v1[pending] * np.cos(trial) + 2 * v2[pending] * np.cos(2 * trial)
        pending = pending[rng.uniform(0, 2, pending.size) > density]
    pt = MASS * GOLD.u_p * rng.uniform(0.2, 1.8, nucleons)
    pz = np.hypot(pt, MASS) * np.sinh(y0 * GOLD.y_p)
    momentum = np.column_stack([pt * np.cos(phi), pt * np.sin(phi), pz])
    position = 25 * momentum + rng.normal(0, 3, (nucleons, 3))
    return Event(GOLD, impact, position, momentum, np.arange(nucleons) % 5 < 2)


def like_fopi(rng, ring, m_star, F):
    """Protons in one of four rings of b0, with FOPI's flow at m* = 0.75 and F = 0.85 and hardly any noise. K0 has no effect.

    Each bin has a slow and a fast pair, whose two angles give its v1 and v2.
    """
    impact = [1.2, 2.7, 4.7, 6.7][ring]
    v11 = np.array([[0.17, 0.29], [0.33, 0.33], [0.33, 0.45], [0.40, 0.46]][ring]) * (1 + F - 0.85)
    v20 = np.array([[-0.02, -0.041], [-0.02, -0.041], [-0.033, -0.075], [-0.05, -0.111]][ring])
    y0, fast, side = (each.ravel() for each in np.meshgrid(np.arange(-0.95, 1, 0.1), [0, 1], [-1, 1]))
    v1 = v11[fast] * y0.clip(-0.6, 0.6) + rng.normal(0, 0.003, len(y0))
    v2 = v20[fast] * (1 - 2 * (m_star - 0.75)) + 0.1 * y0**2
    cosine = v1 + side * np.sqrt((1 + v2) / 2 - v1**2)
    pt = MASS * GOLD.u_p * np.array([0.6, 1.08])[fast]
    py = pt * np.sqrt(1 - cosine**2) * rng.choice([-1, 1], len(y0))
    momentum = np.column_stack([pt * cosine, py, np.hypot(pt, MASS) * np.sinh(y0 * GOLD.y_p)])
    return Event(GOLD, impact, 300 * momentum, momentum, np.ones(len(y0), dtype=bool))


def fortran(number, width=16, digits=8):
    mantissa, exponent = f"{abs(number):.{digits - 1}e}".split("e")
    power = int(exponent) + 1 if number else 0
    text = f"{'-' if number < 0 else ''}0.{mantissa.replace('.', '')}E{power:+03d}"
    return (text.replace("0.", ".", 1) if len(text) > width else text).rjust(width)


def particles(event, rapidity=0.0):
    """(position, energy, momentum, charge) of each nucleon, seen from a frame with this rapidity."""
    for position, (px, py, pz), charge in zip(event.position, event.momentum, event.is_proton, strict=True):
        energy = math.hypot(px, py, pz, MASS)
        cosh, sinh = math.cosh(rapidity), math.sinh(rapidity)
        yield position, cosh * energy - sinh * pz, (px, py, cosh * pz - sinh * energy), int(charge)


def urqmd_header(event, unit=14, frame=0, interval=150, glauber=True, options=4):
    velocities = [math.tanh((frame - other) * GOLD.y_p) for other in (0, -1, 1)]
    return "".join(
        [
            f"UQMD   version:       40000   1000  40000  output_file  {unit}\n",
            "projectile:  (mass, char)  197  79   target:  (mass, char)  197  79 \n",
            "transformation betas (NN,lab,pro)   " + "".join(f"{beta:11.7f}" for beta in velocities) + "\n",
            f"impact_parameter_real/min/max(fm):  {event.impact:6.2f}  0.00  7.40"
            "  total_cross_section(mbarn):    1720.34\n",
            "Participants_Glauber (Nuc_part,prot_part,neut_part):   200.0  80.0 120.0\n" * glauber,
            "equation_of_state:    1  E_lab(GeV/u): 0.4000E+00  sqrt(s)(GeV): 0.2066E+01\n",
            "event#         1 random seed:           7 (fixed)  total_time(fm/c):      150 "
            f"Delta(t)_O(fm/c):  {interval:11.3f}\n",
            ("op" + "  0  " * 14 + "  1 *\n") * options,
            ("pa" + " 0.1000E+01  " * 12 + "\n") * (options + 3),
            "pvec: r0 rx ry rz p0 px py pz m ityp 2i3 chg lcl# ncl or\n",
        ]
    )


def urqmd_block(event, time=150, frame=0, tail="   0", width=16):
    """The nucleons, and a positive pion that must not be taken for a proton."""
    rows = [
        (*position, energy, *momentum, MASS, 1, 2 * charge - 1, charge)
        for position, energy, momentum, charge in particles(event, frame * GOLD.y_p)
    ]
    rows.append((90, 0, 0, 0.3, 0.26, 0, 0.05, 0.138, 101, 2, 1))
    return f"{len(rows):12d}{time:12d}\n{'       0' * 8}\n" + "".join(
        "".join(fortran(number, width, width - 8) for number in (time, *reals))
        + f"{kind:11d}{isospin:3d}{charge:3d}{17:9d}{3:5d}{tail}\n"
        for *reals, kind, isospin, charge in rows
    )


def f14(events, frame=0, tail="   0", width=16, **header):
    return "".join(
        urqmd_header(event, frame=frame, **header) + urqmd_block(event, 150, frame, tail, width)
        for event in events
    )


def f19(events, frame=0):
    code = {0: "eqsp", -1: "tar ", 1: "pro "}[frame]
    text = "OSC1997A    \nfinal_id_p_x\n"
    text += f"   UrQMD  4.0       (197,    79)+(197,    79)  {code}  0.4000E+00    1\n"
    for number, event in enumerate(events, 1):
        text += f"{number:10d}  {len(event.momentum):10d}  {event.impact:8.3f}  {0:8.3f}\n"
        for index, (_, energy, momentum, charge) in enumerate(particles(event, frame * GOLD.y_p), 1):
            reals = "  ".join(fortran(value, 12, 6) for value in (*momentum, energy, MASS, 0, 0, 0, 0))
            text += f"{index:10d}  {2112 + 100 * charge:10d}  {reals}\n"
    return text


OSCAR_COLUMNS = "t x y z mass p0 px py pz pdg ID charge"


def oscar_block(event, label, columns=OSCAR_COLUMNS, frame=0):
    text = f"# event {label} {len(event.momentum)}\n"
    for position, energy, momentum, charge in particles(event, frame * GOLD.y_p):
        values = (150, *position, MASS, energy, *momentum, 2112 + 100 * charge, 0, charge)
        named = dict(zip(OSCAR_COLUMNS.split(), values, strict=True))
        text += " ".join(f"{named[name]:.9g}" for name in columns.split()) + "\n"
    return text


def oscar_end(event, label):
    return f"# event {label} end 0 impact {event.impact:7.3f} scattering_projectile_target yes\n"


def oscar(events, columns=OSCAR_COLUMNS, frame=0):
    return f"#!OSCAR2013 particle_lists {columns}\n# Units: fm\n" + "".join(
        oscar_block(event, f"{number} out", columns, frame) + oscar_end(event, number)
        for number, event in enumerate(events)
    )


def tally_events(events, settings):
    tallier = Tallier(settings)
    for event in events:
        tallier.add(event)
    return tallier.tally()
