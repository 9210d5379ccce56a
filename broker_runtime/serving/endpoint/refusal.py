STOPPING = "The solution is stopping, and has not taken the request."


class Refusal(Exception):
    """What a caller gets in place of an answer. `status` is HTTP's."""

    def __init__(self, status: int, message: str, field: str = "") -> None:
        super().__init__(message)
        self.status, self.field = status, field
