"""Short forms for the commonest kinds of record. `call` is the text of a call's arguments."""

from typing import Any

from opcfg.defects.defect import Defect


def _record(
    name: str,
    summary: str,
    operators: str,
    script: str,
    usual: dict[str, Any],
    fields: dict[str, Any],
) -> Defect:
    return Defect(name, summary, operators=operators, script=script, **usual | fields)


def _called(operators: str, call: str) -> str:
    return f'"{operators.split()[0]}", {call}'


def wrong(name: str, summary: str, operators: str, call: str, right: str, **fields: Any) -> Defect:
    """The first of the operators does not give `right`."""
    tight = ", rtol=1e-12" * ("single-precision" in fields.get("symptoms", ""))
    first = "y[0] if isinstance(y, list) else y"
    script = f"y = call({_called(operators, call)})\nclose({first}, {right}{tight})"
    return _record(name, summary, operators, script, {"symptoms": "value"}, fields)


def wrong_gradient(
    name: str, summary: str, operators: str, call: str, right: str, **fields: Any
) -> Defect:
    """The first gradient of the sum of its output is not `right`."""
    script = f"close(gradients({_called(operators, call)})[0], {right}, atol=1e-4)"
    return _record(
        name, summary, operators, script, {"symptoms": "gradient overwritten unwritten"}, fields
    )


def raises(
    name: str,
    summary: str,
    operators: str,
    call: str,
    message: str,
    backward: bool = False,
    **fields: Any,
) -> Defect:
    script = f"{'gradients' if backward else 'call'}({_called(operators, call)})"
    return _record(
        name, summary, operators, script, {"symptoms": "exception", "message": message}, fields
    )


def crashes(
    name: str, summary: str, operators: str, call: str, backward: bool = False, **fields: Any
) -> Defect:
    return raises(name, summary, operators, call, "", backward, **{"symptoms": "crash", **fields})
