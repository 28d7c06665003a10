"""What the model says and how long it takes, which both the server and its users know."""

CALL_SECONDS, REPLY_SECONDS = 0.010, 0.040
MODEL_SECONDS = CALL_SECONDS + REPLY_SECONDS
TOKENS = 60
DEFAULT, FROZEN = "default", "frozen"  # the server's heap: as it comes, or after `gc.freeze()`


def reply_tokens(question: str, messages_seen: int) -> list[str]:
    """They show that the model was given this question, and a thread of the right length."""
    return [
        question.partition(" ")[0],
        f" {messages_seen}",
        *(f" w{n:02}" for n in range(2, TOKENS)),
    ]


def event(token: str) -> str:
    return f"data: {token}\n\n"
