mod absence;
mod masks;
