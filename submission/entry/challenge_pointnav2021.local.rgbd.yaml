# The PointNav track of 2021, in the keys of that year's evaluator. The data paths are relative to /.
DATASET:
  TYPE: PointNav-v1
  SPLIT: val_mini
  DATA_PATH: habitat-challenge-data/pointgoal_gibson_v2/{split}/{split}.json.gz
  SCENES_DIR: habitat-challenge-data/data/scene_datasets/
ENVIRONMENT: {MAX_EPISODE_STEPS: 500, ITERATOR_OPTIONS: {SHUFFLE: false}}
SIMULATOR:
  ACTION_SPACE_CONFIG: pyrobotnoisy
  NOISE_MODEL: {ROBOT: LoCoBot, CONTROLLER: Proportional, NOISE_MULTIPLIER: 0.5}
  TURN_ANGLE: 30
  HABITAT_SIM_V0: {ALLOW_SLIDING: false, GPU_DEVICE_ID: 0}
  AGENT_0: {RADIUS: 0.18, HEIGHT: 0.88, SENSORS: [RGB_SENSOR, DEPTH_SENSOR]}
  RGB_SENSOR:
    <<: &camera {WIDTH: 640, HEIGHT: 360, HFOV: 70, POSITION: [0, 0.88, 0], ORIENTATION: [-0.3490659, 0, 0]}
    NOISE_MODEL: GaussianNoiseModel
    NOISE_MODEL_KWARGS: {intensity_constant: 0.1}
  DEPTH_SENSOR: {<<: *camera, MIN_DEPTH: 0.1, MAX_DEPTH: 10.0, NOISE_MODEL: RedwoodDepthNoiseModel}
TASK:
  TYPE: Nav-v0
  SUCCESS_DISTANCE: 0.36
  SUCCESS: {SUCCESS_DISTANCE: 0.36}
  GOAL_SENSOR_UUID: pointgoal
  SENSORS: [POINTGOAL_SENSOR]
  POINTGOAL_SENSOR: {GOAL_FORMAT: POLAR, DIMENSIONALITY: 2}
  MEASUREMENTS: [DISTANCE_TO_GOAL, SUCCESS, SPL, SOFT_SPL]
