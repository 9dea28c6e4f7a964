# The campaign fills in the names in braces, and run.py those after a dollar sign.
Logging:
  default: WARN

General:
  Modus: Collider
  Randomseed: {seed}
  Nevents: {events}
  # Free protons can be found only with one test particle. The ensembles smooth the mean field instead.
  Testparticles: 1
  Ensembles: 10
  Time_Step_Mode: Fixed
  Delta_Time: 0.5
  End_Time: 100.0
  Derivatives_Mode: "Finite difference"

Modi:
  Collider:
    E_Kin: 0.4
    Projectile:
      Particles: {2212: 79, 2112: 118}
    Target:
      Particles: {2212: 79, 2112: 118}
    Fermi_Motion: "on"
    Impact:
      Sample: "quadratic"
      Range: [0.0, 7.365]  # b0 below 0.55

Potentials:
  Skyrme:
    Skyrme_A: $A
    Skyrme_B: $B
    Skyrme_Tau: $tau
  Momentum_Dependence:
    C: $C
    Lambda: $Lambda
  Symmetry:
    S_Pot: 18.0
  Use_Potentials_Outside_Lattice: False

Lattice:
  Automatic: False
  Origin: [-25.0, -25.0, -35.0]
  Sizes: [50.0, 50.0, 70.0]
  Cell_Number: [50, 50, 70]

Collision_Term:
  Cross_Section_Scaling: {F}
  Strings: False
  Pauli_Blocking:
    Spatial_Averaging_Radius: 1.86
    Momentum_Averaging_Radius: 0.08
    Gaussian_Cutoff: 2.2

Output:
  Particles:
    Format: ["Oscar2013"]
