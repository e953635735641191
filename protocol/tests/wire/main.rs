mod back_references;
mod golden;
