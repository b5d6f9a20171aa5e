"""What a monitor raises besides HostError."""


class NoAnswerError(Exception):
    """QEMU has ended, or is silent."""
