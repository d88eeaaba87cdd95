# lightning.pytorch==2.6.6
seed_everything: 0
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: null
  min_epochs: null
  max_steps: 4
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: 0
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: 40
  check_val_every_n_epoch: null
  num_sanity_val_steps: 0
  log_every_n_steps: 10
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: null
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: false
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: run
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: piddpm.modules.PIDDPM
  init_args:
    nu: 0.1
    norm: 2
    predicts: clean
    wiener_levels:
    - 0.3
    - 0.03
    - 0.003
    - 0.0003
    widths:
    - 4
    - 8
    down_blocks:
    - 0
    - 1
    up_blocks:
    - 1
    fold: 2
    stem: 3
    views: 8
    halo: 32
    slices: 1
    upscale: 1
    widens_band: false
    solver_iterations: 9
    schedule:
      timesteps: 2000
      shift: 0.3
      final_alpha_bar: 0.0
    sampling:
      steps: 1
      samples: 1
      guidance: 1.0
      regulariser: tv
      regulariser_weight: 0.0
    final_time_share: 0.5
    good_enough: 0.01
    learning_rate: 0.002
    weight_decay: 0.02
    ema_decay: 0.999
    start_from: null
    compiled: false
data:
  images: null
  folders: []
  generated: 1.0
  pairs: null
  microscope: null
  psf: null
  conditions:
    na:
    - 0.4
    - 1.49
    emission_nm:
    - 420.0
    - 750.0
    cutoff:
    - 0.08
    - 1.6
    confocal: 0.3
    pinhole_au:
    - 0.5
    - 2.5
    aberration_rad: 0.2
    width_error: 0.02
    aligned: 0.0
    guess_error: 0.0
    z_step:
    - 0.07
    - 2.0
    softened: 0.0
    photons:
    - 2.0
    - 60000.0
    read_noise:
    - 0.3
    - 3.0
  augment: true
  patch: 32
  batch_size: 4
  validation_images: 1
  workers: 0
  seed: 0
ckpt_path: null
weights_only: null
