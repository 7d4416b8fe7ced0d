# PointNav from RGB, with an ImageNet ResNet-18 up to its third stage. The rate is lower, for fine-tuning.
extends: pointnav-rgb
agent:
  encoder: {file: timm_encoder.py, model: resnet18.a1_in1k}
ppo: {learning_rate: 2.5e-4}
