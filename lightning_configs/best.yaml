# The shipped model for --preset best: `standard` with more blocks, and seen in eight ways.
#   piddpm fit --config standard --config standard-aligned --config best --data.images FOLDER
model:
  init_args:
    start_from: standard
    down_blocks: [1, 2, 3]
    up_blocks: [1, 1]
    views: 8
    final_time_share: 0.9
    learning_rate: 0.0008
data:
  seed: 2
trainer:
  max_steps: 12000
