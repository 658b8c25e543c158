"""Holds a config's known failures against the cases, checks and symptoms that exist."""

from opcfg.checks.table import require_known
from opcfg.defects.register import BY_NAME
from opcfg.numerics.symptoms import Symptom
from opcfg.spec import KnownFailure, OpcfgError, Registry
from opcfg.spec.errors import did_you_mean
from opcfg.spec.groups import SAFE_NAME

_SYMPTOMS = [str(symptom) for symptom in Symptom if symptom is not Symptom.DECLARATION]


def require_valid(known: KnownFailure, registry: Registry) -> None:
    for field in ("", "reason", "symptom", "checks", "select"):
        try:
            _require_field(known, field, registry)
        except OpcfgError as error:
            places = registry._places[known]
            place = places.get(("", field), places["", ""])
            raise OpcfgError(f"{place}: known failure {known.name!r}: {error}") from None


def _require_field(known: KnownFailure, field: str, registry: Registry) -> None:
    values = known.listed(field or "name")
    if field != "checks" and not (values and all(map(str.strip, values))):
        raise OpcfgError(f"its {field or 'name'} is empty")
    if field == "checks":
        require_known(values)
    for value in values:
        if not field and value in BY_NAME:
            raise OpcfgError("a registered defect has this name")
        if not field and not SAFE_NAME.fullmatch(value):
            raise OpcfgError("a name holds only letters, digits and _ . + -")
        if field == "symptom" and value not in _SYMPTOMS:
            hint = did_you_mean(value, _SYMPTOMS) or f"; use {', '.join(_SYMPTOMS)}"
            raise OpcfgError(f"unknown symptom {value!r}{hint}")
        if field == "select":
            next(registry.cases(value, full=True))
