# The paper's first stage: photographs, through the paper's range of optics.
#   piddpm fit --config pi_ddpm --config paper_size --config stage1_imagenet
data:
  folders:
    - {path: data/imagenet/train, layout: imagenet}
  generated: 0
  conditions: {na: [0.4, 1.0], emission_nm: [450, 550], confocal: 0.5}
