#include <tests/io/support.h>

TEST_CASE("comments") {
  const std::string colours = "kind text ash|elm; colour text red|green";
  check_read("# survey, 2024\nkind,colour\nash,red\nelm,green", colours, {"line 1", "`comment`"});
  std::string many;
  for (int i = 0; i < 300; ++i) many += "#note; a; b, \"c\n";
  check_read(many + "kind,colour\nash,red\n# seen, twice\n#\nelm,green\n# end", colours,
             {"302 more"});
  check_read("#survey,x\nk,n\na,1\n# lost, 2\n#later,maybe\nb,2", "k text a|b; n integer 1|2",
             {"2 more"});
  check_read("a,b\n1,2\n# 3,4\n5,6", "a integer 1|5; b integer 2|6", {"line 3"});
  check_read("# one\nn\n1\n# two\n2", "n integer 1|2", {"1 more"});
  check_read("# made today\n# x y\n1 2\n# more\n3 4", "x integer 1|3; y integer 2|4", {"1 more"});
  check_read("% a,b\nk,n % why\nx,1%\n%y,2\n\"%\",3", "k text x|%; n integer 1|3", {},
             {.comment = '%'});
  check_read("k,c\n# a,b", "k text # a; c text b", {}, {.comment = '\0'});
  CHECK_REFUSED(read("a\n1", {.comment = '"'}), "`comment`");
}

TEST_CASE("comments that are indented, or have no space after the #") {
  for (const std::string comment : {"#survey,2024", "#survey, wave two", "  # survey, 2024"}) {
    check_read(comment + "\nkind,colour\nash,red", "kind text ash; colour text red", {"a comment"});
  }
  check_read("a,b\n1,2\n  # why\n3,4", "a integer 1|3; b integer 2|4", {"line 3"});
  check_read(" # of rooms,price\n3,100", "# of rooms integer 3; price integer 100");
  check_read("k,c\nash,red\n#seen,twice\nelm,tan", "k text ash|#seen|elm; c text red|twice|tan",
             {"line 3", "read as a row"});
  check_read("#,name\nA1,ann", "# text A1; name text ann");
  check_read("#id\tunit price\n1\tPix 12\n2\tOne 7",
             "#id integer 1|2; unit price text Pix 12|One 7");
}

TEST_CASE("a # that starts data or a name") {
  check_read("colour,n\n#ff0000,1\n#00ff00,2", "colour text #ff0000|#00ff00; n integer 1|2");
  check_read("#id,colour\n#ff0000,1\nred,2", "#id text #ff0000|red; colour integer 1|2");
  check_read("tag\n#fun\n#sun", "tag text #fun|#sun");
  check_read("# of rooms,price\n3,100", "# of rooms integer 3; price integer 100");
  check_read("#,name\n1,ash", "# integer 1; name text ash");
  check_read("# x,y\n1,2", "# x integer 1; y integer 2");
  check_read("n,k\n#N/A,a\n2,b", "n integer |2; k text a|b");
  check_read("k,t\n1,\"a\n# b\"", "k integer 1; t text a\n# b");
  check_read("metric,n\nsales,3\n# of visits,12", "metric text sales|# of visits; n integer 3|12",
             {"line 3", "read as a row"});
}

TEST_CASE("notes below the table") {
  for (const std::string notes :
       {"\nSource: x", "Source: x\n", "\nSource: ONS, 2024", ",\nSource: x,\nsee also,", "\nEnd",
        "END", "* provisional figures\n\nMade by us, with care, today", "\n\"Note: two\nlines\"",
        "\n\"Best\" guess", "\x1A"}) {
    check_read("a,b\n1,2\n3,4\n" + notes, "a integer 1|3; b integer 2|4",
               {"left out", "`skip_footer`"});
  }
  for (const std::string notes : {"Source: ONS, 2024", "\nData from the office, 2024",
                                  "\nSource,World Bank", "Source: x\n1) provisional"}) {
    check_read("k,n\nx,2\ny,4\n" + notes, "k text x|y; n integer 2|4", {"left out", "notes"});
  }
  check_read("k;n;m\nx;1;2\n\nSpecial value;;\n:;not available;",
             "k text x; n integer 1; m integer 2", {"line 4", "1 more"});
  check_read("a,b\n1,2\n3,4\nx\ny\n\n", "a integer 1|3; b integer 2|4", {}, {.skip_footer = 2});
  CHECK_REFUSED(read("a,b\n1,2\n\nSource: x", {.skip_footer = 0}), "line 4", "`skip_footer`");
  CHECK_REFUSED(read("a,b\n1,2", {.skip_footer = 5}), "empty", "`skip_footer`");
}

TEST_CASE("a last row that may be data is not left out") {
  CHECK_REFUSED(read("a,b\n1,2\n3"), "line 3");
  CHECK_REFUSED(read("k,n\nash,1\nelm"), "line 3");
  CHECK_REFUSED(read("k,n,m\nash,1,2\nthe big old elm,3"), "line 3");
  check_read("k,n\nash,1\n\nelm,", "k text ash|elm; n integer 1|");
  check_read("k,n\nash,1\n\nelm,\noak,", "k text ash|elm|oak; n integer 1||");
  CHECK(read("id,n\n1,5\n2,6\n\nX4,8").num_rows() == 3);
  for (const std::string name : {"Total Recall", "Colgate Total", "All"}) {
    check_read("k,n\na,1\nb,2\n" + name + ",3", "k text a|b|" + name + "; n integer 1|2|3",
               {"read as a row"});
  }
  CHECK(read("sex,n\nM,1\nTotal,1\nM,20\nTotal,30").num_rows() == 4);
  check_read("film,n\nUp,1\nStar Wars: A New Hope,",
             "film text Up|Star Wars: A New Hope; n integer 1|");
}

TEST_CASE("totals") {
  check_read("k,n\na,1\nb,2\nTotal,3", "k text a|b; n integer 1|2",
             {"line 4", "totals", "`skip_footer`"});
  check_read("k;n\na;1,5 €\nb;2,25 €\n\nSumme:;3,75 €\nAverage;1,875 €",
             "k text a|b; n real 1.5|2.25", {"line 5", "1 more"});
  check_read("year,n\n2020,1\n2021,2\nTOTAL,9", "year integer 2020|2021; n integer 1|2",
             {"totals"});
  CHECK(read("k,n\na,1\nb,2\nTotal,3\n\nSource: x").num_rows() == 2);
  check_read("firm,n\nShell,10\nBP,20\nTotal,25", "firm text Shell|BP|Total; n integer 10|20|25",
             {"read as a row"});
  check_read("k,n\na,1\nTotal,1", "k text a|Total; n integer 1|1", {}, {.skip_footer = 0});
  check_read("k,n\nTotal,3\na,1\nb,2", "k text Total|a|b; n integer 3|1|2", {"line 2", "sum"});
  check_read("d,n\n2024-01-31,5\n\nBalance,9", "d datetime 2024-01-31; n integer 5", {"line 4"});
  for (const std::string totals :
       {"Total sales,,3,7", "Total,x,4,9", "Total,,1.5,3.5", "Total:,x,1,1", "\nTotal,x,1,1",
        "Mean,x,1.5,3.5\nTotal,x,3,7"}) {
    check_read("k,j,n,m\na,p,1,3\nb,q,2,4\n" + totals,
               "k text a|b; j text p|q; n integer 1|2; m integer 3|4", {"as totals"});
  }
  check_read("k,n,m\na,1,3\nb,2,4\n,3,7", "k text a|b|; n integer 1|2|3; m integer 3|4|7",
             {"line 4", "sum of the rows above"});
  check_read("name,n\nAnn,1\nMax,1", "name text Ann|Max; n integer 1|1");
}

TEST_CASE("a single column may be named #") {
  for (const char* text : {"#\n1\n2", "#\r\n1\r\n2\r\n", "\n# \n\n1\n2"}) {
    check_read(text, "# integer 1|2");
  }
  check_read("#\nash\nelm", "# text ash|elm");
  check_read("#\n#f00\n#0f0", "# text #f00|#0f0");
  CHECK(read("#\n").column_names() == Texts{"#"});
  check_read("#\nn\n1", "n integer 1", {"`comment`"});
  check_read("#\n# made today\n#\nk\nash", "k text ash", {"2 more"});
  check_read("#\n1", "0 integer 1", {"`comment`"}, {.header = false});
}
