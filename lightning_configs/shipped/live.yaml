# The model for --preset live: a smaller network, trained in one stage.
extends: standard-base
model:
  init_args:
    wiener_levels: [0.1, 0.01, 0.0007]
    fold: 4
    stem: 1
    widths: [32, 64]
    down_blocks: [0, 1]
    up_blocks: [1]
    halo: 16
    sampling: {steps: 1, guidance: 1.6}
    final_time_share: 0.85
    good_enough: 0.003
    learning_rate: 0.003
data:
  conditions: {aligned: 0.65, softened: 0.12}
trainer:
  max_steps: 20000
