# spool::image
