# The second stage for z-stacks: brighter stacks and softer objects.
extends: standard-3d-base
starts_from: standard-3d-base
model:
  init_args:
    learning_rate: 0.0012
data:
  conditions: {cutoff: [0.1, 2.8], confocal: 0.5, aberration_rad: 0.15, photons: [5, 100000], softened: 0.5}
  seed: 1
trainer:
  max_steps: 6000
