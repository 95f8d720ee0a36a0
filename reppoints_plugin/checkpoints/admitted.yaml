# The types that the config in a checkpoint may name, listed under the key that holds the part.
# Our own types start with `reppoints_plugin.`. A bare class name may have the prefix `mmdet.`.
# List a type only if none of its arguments reads a file or uses the network, apart from the
# arguments for initial weights, which `stored_config.clear_references` clears.

# To score or predict. All of mmdet's losses, and the assigners in `ASSIGNERS`, are allowed too.
scoring:
  model: [RepPointsDetector, SingleStageDetector, ATSS, FCOS, GFL, RetinaNet, TOOD,
          reppoints_plugin.RepPointsDetector]
  data_preprocessor: [DetDataPreprocessor]
  backbone: [ResNet, ResNetV1d, ResNeXt, Res2Net, ResNeSt, RegNet, HRNet, MobileNetV2, EfficientNet,
             Darknet, CSPDarknet, CSPNeXt, SwinTransformer, PyramidVisionTransformer,
             PyramidVisionTransformerV2, reppoints_plugin.TimmBackbone, reppoints_plugin.VitPyramid]
  neck: [FPN, PAFPN, HRFPN, BFP, ChannelMapper, CSPNeXtPAFPN, YOLOXPAFPN]
  bbox_head: [RepPointsHead, ATSSHead, FCOSHead, GFLHead, RetinaHead, TOODHead,
              reppoints_plugin.RepPointsHead]
  roi_head: [reppoints_plugin.DeformRoIHead]
  norm_cfg: [BN, BN2d, SyncBN, FrozenBN, GN, LN, IN]
  act_cfg: [ReLU, ReLU6, LeakyReLU, GELU, SiLU, Swish, HSwish]
  conv_cfg: &convolutions [Conv, Conv2d, ConvWS, ConvAWS, Conv2dAdaptivePadding, DCN, DCNv2]
  dcn: *convolutions
  loss: [reppoints_plugin.SafeGIoULoss, reppoints_plugin.OrientedLoss]
  iou_calculator: [BboxOverlaps2D]
  sampler: [RandomSampler, PseudoSampler]
  anchor_generator: [AnchorGenerator]
  bbox_coder: [DeltaXYWHBBoxCoder, DistancePointBBoxCoder]
  nms: [nms, soft_nms]  # mmcv evaluates this name as Python.
  pipeline: [LoadImageFromFile, mmcv.LoadImageFromFile, reppoints_plugin.LoadImageFromFile,
             LoadAnnotations, Resize, FixScaleResize, FixShapeResize, Pad, PackDetInputs]

# A resumed run may use these as well. Keep every type that a shipped config has ever trained with.
resuming:
  pipeline: [RandomFlip, RandomResize, RandomChoiceResize, RandomChoice, RandomApply, RandomCrop,
             RandomAffine, MinIoURandomCrop, Expand, Mosaic, CachedMosaic, MixUp, CachedMixUp,
             PhotoMetricDistortion, YOLOXHSVRandomAug, FilterAnnotations,
             reppoints_plugin.RandomZoom, reppoints_plugin.RandomRotate]
  batch_augments: [BatchSyncRandomResize, BatchFixedSizePad]
  sampler: [DefaultSampler]
  batch_sampler: [AspectRatioBatchSampler]
  optimizer: [SGD, Adam, AdamW, reppoints_plugin.Muon]
  constructor: [DefaultOptimWrapperConstructor, reppoints_plugin.LayerDecay]
  clip_grad: [norm, value]
  param_scheduler: [LinearLR, ConstantLR, MultiStepLR, StepLR, CosineAnnealingLR, OneCycleLR]
  custom_hooks: [EMAHook, PipelineSwitchHook, YOLOXModeSwitchHook]
  ema_type: [ExponentialMovingAverage, ExpMomentumEMA, MomentumAnnealingEMA]
