mod cases;
mod properties;
mod sketch;
