mod control_flow;
mod readings;
