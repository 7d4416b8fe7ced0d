from tests.helpers.plugins import EXAMPLES_DIRECTORY, SHORT_TRAINING, load_pretrained_resnet
from tests.helpers.studies import write_short_edition


def test_timm_example_image_passes_rehearsal(
    run_cli, run_cli_expecting_error, workspace, base_image, allocate_tag
):
    load_pretrained_resnet()
    write_short_edition()
    run_cli("train", EXAMPLES_DIRECTORY / "timm_encoder.yaml", "edition=short.yaml", *SHORT_TRAINING)
    tag = allocate_tag()
    plugin_flag = ("--plugin", EXAMPLES_DIRECTORY / "timm_encoder.py")
    stdout = run_cli(
        "image",
        "runs/timm_encoder",
        *plugin_flag,
        "--edition",
        "pointnav-2019",
        "--base",
        base_image,
        "--tag",
        tag,
        "--limit",
        1,
    )
    assert f"Next: auxnav rehearse {tag} --plugin" in stdout
    assert "timm_encoder.py" in run_cli_expecting_error("rehearse", tag, "--limit", 1)
    stdout = run_cli("rehearse", tag, *plugin_flag, "--limit", 2)
    assert "(100.000%)" in stdout
    assert "Passed" in stdout
