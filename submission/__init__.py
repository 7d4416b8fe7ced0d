"""From a checkpoint to a leaderboard: ONNX export, image build, verification and upload to EvalAI."""
