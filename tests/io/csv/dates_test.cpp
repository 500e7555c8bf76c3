#include <tests/io/support.h>

TEST_CASE("spellings of a date") {
  for (const char* date :
       {"2024-01-31", "2024/1/31", "2024.01.31", "31/01/2024", "1/31/2024", "31.1.2024",
        "31-01-2024", "31 Jan 2024", "31-JAN-2024", "31JAN2024", "January 31st, 2024",
        "Wed, 31 Jan 2024", "31. Januar 2024", "31 de enero de 2024", "31 janv. 2024",
        "2024-Jan-31", "2024年1月31日", "2024. 1. 31."}) {
    check_column({date, "NA"}, "datetime 2024-01-31|");
  }
  for (const char* month : {"2024-04", "Apr 2024", "04/2024", "2024M04", "2024-Q2", "2024 APR"}) {
    check_column({month}, "datetime 2024-04-01");
  }
  check_column({"31-Jan-24", "05-Feb-99"}, "datetime 2024-01-31|1999-02-05",
               {"line 2", "two digits"});
  check_column({"31/01/24", "01/02/24"}, "datetime 2024-01-31|2024-02-01", {"two digits"});
  check_column({"1969-12-31", "0001-01-01", "9999-12-31"},
               "datetime 1969-12-31|0001-01-01|9999-12-31");
}

TEST_CASE("times and zones") {
  for (const char* time : {"2024-01-31T14:05:00", "2024-01-31 14:05", "1/31/2024 2:05 PM",
                           "31.01.2024, 14:05:00", "20240131T140500", "Wed Jan 31 14:05:00 2024"}) {
    check_column({time}, "datetime 2024-01-31 14:05:00");
  }
  for (const char* time :
       {"2024-01-31T23:30:00Z", "2024-02-01T05:00:00+05:30", "2024-01-31 18:30:00-0500",
        "2024-02-01 00:30+01", "2024-01-31 23:30:00 UTC", "31/Jan/2024:15:30:00 -0800"}) {
    check_column({time}, "datetime 2024-01-31 23:30:00+00:00");
  }
  check_column({"2024-01-31", "2024-01-31 12:00:01.25 am", "2024-01-31T24:00"},
               "datetime 2024-01-31 00:00:00|2024-01-31 00:00:01.250000|2024-02-01 00:00:00");
  check_column({"2024-01-31T00:00:00.123456789"}, "datetime 2024-01-31 00:00:00.123456",
               {"microsecond"});
  CHECK_REFUSED(read_column({"2024-01-31T10:00Z", "2024-01-31T11:00"}).hour(), "line 3", "zone");
}

TEST_CASE("the whole column decides the order of day and month") {
  check_column({"01/02/2024", "13/02/2024"}, "datetime 2024-02-01|2024-02-13");
  check_column({"01/02/2024", "02/13/2024"}, "datetime 2024-01-02|2024-02-13");
  const std::string open = "d\n01/02/2024\n03/04/2024";
  check_read(open, "d text 01/02/2024|03/04/2024", {"line 2", "`dayfirst`"});
  CHECK_REFUSED(read(open)["d"].month(), "line 2", "01/02/2024", "`dayfirst`");
  CHECK_REFUSED(read(open, {.default_type = sp::ColumnType::datetime}), "line 2", "`dayfirst`");
  check_read(open, "d datetime 2024-02-01|2024-04-03", {}, {.dayfirst = true});
  check_read(open, "d datetime 2024-01-02|2024-03-04", {}, {.dayfirst = false});
  CHECK_REFUSED(read("d\n01/13/2024", {.dayfirst = true})["d"].day(), "line 2", "`dayfirst`");
  CHECK_REFUSED(read_column({"13/01/2024", "01/13/2024"}).day(), "line 3", "13/01/2024");
  CHECK_REFUSED(read_column({"24/01/15", "24/01/16"}).day(), "`date_format`");
  CHECK_REFUSED(read_column({"2024-02-28", "2024-02-29", "2023-02-29"}).day(), "line 4",
                "2023-02-29");
}

TEST_CASE("date_format") {
  check_read("d,n\n20240131,202411", "d datetime 2024-01-31; n integer 202411", {},
             {.date_format = "%Y%m%d"});
  check_read("d\n24/01/15", "d datetime 2024-01-15", {}, {.date_format = "%y/%m/%d"});
  check_read("d\n2024_03", "d datetime 2024-03-01", {}, {.date_format = "%Y_%m"});
  check_read("d\n031 2024 10h05:01.5 +01:00", "d datetime 2024-01-31 09:05:01.500000+00:00", {},
             {.date_format = "%j %Y %Hh%M:%S.%f %z"});
  check_read("d\nsoon", "d text soon", {"`date_format`"}, {.date_format = "%Y"});
  check_read("d\n20240131", "d datetime 2024-01-31", {},
             {.default_type = sp::ColumnType::datetime});
  CHECK_REFUSED(read("d\nsoon", {.default_type = sp::ColumnType::datetime}), "line 2",
                "`date_format`");
}

TEST_CASE("what only looks like a date") {
  for (const Texts& cells : std::vector<Texts>{{"1.2.10", "1.3.11"},
                                               {"10.11.12", "10.12.11"},
                                               {"2023.1.2"},
                                               {"1/2000", "1/1600"},
                                               {"3/4", "1/2"},
                                               {"60/20/20"},
                                               {"5-10-10"},
                                               {"2010-11", "2011-12"},
                                               {"May", "June"},
                                               {"MARCH1", "SEPT2"},
                                               {"10.0.1904"},
                                               {"1234-56-78"}}) {
    CAPTURE(cells[0]);
    CHECK_REFUSED(read_column(cells).mean(), "is text", "categories()");
  }
  check_column({"20240131"}, "integer 20240131");
}

TEST_CASE("a quarter before its year, and a zone's name after its offset") {
  check_column({"Q1 2024", "Q4-2024"}, "datetime 2024-01-01|2024-10-01");
  check_column({"Q5 2024"}, "text Q5 2024");
  check_column({"2024-01-15T10:00+01:00[Europe/Paris]"}, "datetime 2024-01-15 09:00:00+00:00");
}
