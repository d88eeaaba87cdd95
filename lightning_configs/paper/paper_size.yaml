# Brings unet, ddpm or pi_ddpm to the paper's 29M parameters. It needs a GPU.
#   piddpm fit --config pi_ddpm --config paper_size
model:
  init_args:
    widths: [64, 128, 256, 512]
    down_blocks: [2, 2, 3, 4]
    up_blocks: [3, 3, 3]
    fold: 1
    halo: 96
    learning_rate: 2.0e-4
    ema_decay: 0.9999
data:
  patch: 128
  workers: 8
trainer:
  max_steps: 500000
  val_check_interval: 10000
