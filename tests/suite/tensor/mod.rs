mod stress;
mod weak;
