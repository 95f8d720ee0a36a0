custom_imports = dict(imports=["reppoints_plugin"])
default_scope = "mmdet"
# Writes last.pth and best.pth, and reads data with the plugin's readers, in mmdet's scripts too.
runner_type = "reppoints_plugin.Runner"

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    visualization=dict(type="DetVisualizationHook"),
)
env_cfg = dict(
    cudnn_benchmark=False,
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
    dist_cfg=dict(backend="nccl"),
)
visualizer = dict(
    type="DetLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")], name="visualizer"
)
log_processor = dict(type="LogProcessor", window_size=50, by_epoch=True)
log_level = "INFO"
randomness = dict(seed=0)
load_from = None
resume = False
