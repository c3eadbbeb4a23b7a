"""AWS's clients ask the instance metadata service only on EC2. Nothing here creates a client."""

import os
from unittest.mock import patch

import pytest

from trainway.core import aws

DISABLED = "AWS_EC2_METADATA_DISABLED"


@pytest.mark.parametrize(
    ("vendor", "given", "disabled"),
    [
        ("Dell Inc.\n", {}, "true"),
        (None, {}, "true"),
        ("Amazon EC2\n", {}, None),
        (None, {DISABLED: "false"}, "false"),
    ],
)
def test_the_metadata_service_is_off_outside_ec2(tmp_path, monkeypatch, vendor, given, disabled):
    if vendor:
        (tmp_path / "sys_vendor").write_text(vendor)
    signs = {tmp_path / path.name: start for path, start in aws.EC2_SIGNS.items()}
    monkeypatch.setattr(aws, "EC2_SIGNS", signs)
    with patch.dict(os.environ, given, clear=True):
        aws.limit_metadata_to_ec2()
        assert os.environ.get(DISABLED) == disabled
