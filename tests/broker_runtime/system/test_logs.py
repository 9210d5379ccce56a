from broker_runtime.system.logs import users_traceback


def fail(number):
    if number % 2:
        raise ValueError(number)
    raise KeyError(number) from (OSError("why") if number == 4 else None)


def told(number):
    try:
        fail(number)
    except Exception as error:
        return users_traceback(error)


def test_failures_at_one_place_each_keep_their_own_message_and_cause():
    one, two, three, four, six = map(told, (1, 2, 3, 4, 6))
    assert (three, six) == (one.replace("Error: 1", "Error: 3"), two.replace("Error: 2", "Error: 6"))
    assert ("raise ValueError" in three, "raise KeyError" in six, "OSError: why" in four) == (True, True, True)
