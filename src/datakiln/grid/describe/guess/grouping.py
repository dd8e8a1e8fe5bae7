"""Deciding which products make one dataset, and which are datasets of their own."""

from collections.abc import Sequence
from dataclasses import replace

from datakiln.grid.describe.guess.products import Product
from datakiln.grid.describe.guess.regions import common_region
from datakiln.grid.timeline import DAY

CLIMATOLOGY_LENGTHS = (12, 360, 365, 366)
FIRST_REAL_YEAR = 10
"""Twelve months in an earlier year, such as 0 or 1, are a climatology."""


def group_products(products: Sequence[Product]) -> tuple[list[list[Product]], list[Product]]:
    """Return the products of each dataset, and those that make no dataset and fit none.

    Dated grids and points lead. A series, a static map or a climatology joins the largest group that it overlaps.
    """
    products = [_with_role(each, products) for each in products]
    leading = [each for each in products if each.is_dated and each.places]
    # Such products are of no use alone, so the user must mean to combine what they named.
    meant_together = len(leading) < len(products) or any(each.is_points for each in leading)
    groups: list[list[Product]] = []
    for product in sorted(leading, key=lambda each: (not each.is_points, _is_one_year(each))):
        host = next((group for group in groups if _belongs(product, group, meant_together)), None)
        if meant_together and _is_one_year(product) and (host is None or _outlasts_a_year(host)):
            climatology = replace(product, role="climatology")
            if others := _host_for(climatology, [group for group in groups if not _is_one_year(group[0])]):
                product, host = climatology, others
        if host is None:
            groups.append([product])
        else:
            host.append(product)
    left_out: list[Product] = []
    for product in (each for each in products if each not in leading):
        usable = product.role or product.is_dated
        host = _host_for(product, groups) if usable else None
        (left_out if host is None else host).append(product)
    order = {each.files[0]: position for position, each in enumerate(products)}
    return [sorted(group, key=lambda each: order[each.files[0]]) for group in groups], left_out


def _with_role(product: Product, products: Sequence[Product]) -> Product:
    """Mark a product as static or as a climatology, where its files or its company show that it is one."""
    if product.role:
        return product
    count = sum(each.count for each in product.times)
    if not product.is_dated:
        if count <= 1 and product.places:
            return replace(product, role="static")
        return (
            replace(product, role="climatology") if count in CLIMATOLOGY_LENGTHS and not product.is_points else product
        )
    others = [each for each in products if each is not product and each.is_dated and each.places]
    if product.is_points or not others:
        return product
    spans_years = product.record_seconds > 366 * DAY
    if count == 1 and product.places and any(len(each.moments) > 1 for each in others):
        is_nominal = not product.record_seconds and product.times[0].precision == "second"
        return replace(product, role="static") if is_nominal or spans_years else product
    if count == 12 and (spans_years or max(product.months) < 12 * FIRST_REAL_YEAR):
        return replace(product, role="climatology")
    return product


def _belongs(product: Product, group: Sequence[Product], meant_together: bool) -> bool:
    """Say whether a dated product adds to a group, rather than being another dataset of the same sort."""
    if not _overlaps(product, group):
        return False
    if meant_together or any(each.files[0].argument == product.files[0].argument for each in group):
        return True
    repeats_a_variable = any(next(iter(product.variables), None) in each.variables for each in group)
    return not (repeats_a_variable or any(each.is_merged_table for each in (product, *group)))


def _host_for(product: Product, groups: Sequence[list[Product]]) -> list[Product] | None:
    return max((group for group in groups if _overlaps(product, group)), key=len, default=None)


def _overlaps(product: Product, group: Sequence[Product]) -> bool:
    """Say whether there is a place and a month at which all have data."""
    everyone = [product, *group]
    months = set.intersection(*(each.months for each in everyone if each.is_dated))
    return bool(months) and common_region(each.region for each in everyone) is not None


def _is_one_year(product: Product) -> bool:
    """Say whether a product has just twelve months in a row, which may stand for any year."""
    months = product.months
    return not product.is_points and len(product.moments) == len(months) == max(months) - min(months) + 1 == 12


def _outlasts_a_year(group: Sequence[Product]) -> bool:
    months = set.intersection(*(each.months for each in group if each.is_dated))
    return max(months) - min(months) >= 24
