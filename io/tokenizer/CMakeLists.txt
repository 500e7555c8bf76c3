# spool::tokenizer
