mod collectives;
mod custom_functions;
mod reference_tables;
