mod higher_orders;
mod with_other_families;
