mod devices;
mod stress;
mod weak;
