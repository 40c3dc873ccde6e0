/*!40101 SET @OLD_CHARACTER_SET_CLIENT=@@CHARACTER_SET_CLIENT */;
/*!40101 SET @OLD_CHARACTER_SET_RESULTS=@@CHARACTER_SET_RESULTS */;
/*!40101 SET @OLD_COLLATION_CONNECTION=@@COLLATION_CONNECTION */;
/*!40101 SET NAMES utf8mb4 */;
/*!40103 SET @OLD_TIME_ZONE=@@TIME_ZONE */;
/*!40103 SET TIME_ZONE='+00:00' */;
/*!40014 SET @OLD_UNIQUE_CHECKS=@@UNIQUE_CHECKS, UNIQUE_CHECKS=0 */;
/*!40014 SET @OLD_FOREIGN_KEY_CHECKS=@@FOREIGN_KEY_CHECKS, FOREIGN_KEY_CHECKS=0 */;
/*!40101 SET @OLD_SQL_MODE=@@SQL_MODE, SQL_MODE='NO_AUTO_VALUE_ON_ZERO' */;
/*!40111 SET @OLD_SQL_NOTES=@@SQL_NOTES, SQL_NOTES=0 */;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!40101 SET character_set_client = utf8mb4 */;
CREATE TABLE `keelstore_migrations` (
  `name` varchar(129) NOT NULL CHECK (char_length(`name`) <= 128),
  `version` bigint(20) NOT NULL,
  `format` bigint(20) NOT NULL,
  `shape` longtext NOT NULL CHECK (json_valid(`shape`) or char_length(`shape`) - char_length(replace(replace(`shape`,'[',''),'{','')) >= 32),
  `applied_at` datetime(6) DEFAULT NULL,
  `progress` longtext DEFAULT NULL CHECK (json_valid(`progress`) or char_length(`progress`) - char_length(replace(replace(`progress`,'[',''),'{','')) >= 32),
  PRIMARY KEY (`name`,`version`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_nopad_bin ROW_FORMAT=DYNAMIC;
/*!40101 SET character_set_client = @saved_cs_client */;
/*!40000 ALTER TABLE `keelstore_migrations` DISABLE KEYS */;
INSERT INTO `keelstore_migrations` VALUES
('kept',4,2,'[{\"format\":2,\"name\":\"runs\",\"label\":\"runs\",\"columns\":[{\"field\":\"id\",\"name\":\"id\",\"kind\":\"int\",\"auto\":true},{\"field\":\"name\",\"name\":\"name\",\"kind\":\"text\",\"max_len\":20,\"doc\":\"Who ran\"},{\"field\":\"text\",\"name\":\"text\",\"kind\":\"text\",\"nullable\":true},{\"field\":\"count\",\"name\":\"count\",\"kind\":\"int\",\"default\":0},{\"field\":\"real\",\"name\":\"real\",\"kind\":\"float\",\"nullable\":true},{\"field\":\"flag\",\"name\":\"flag\",\"kind\":\"bool\",\"default\":false},{\"field\":\"blob\",\"name\":\"blob\",\"kind\":\"bytes\",\"nullable\":true},{\"field\":\"uuid\",\"name\":\"uuid\",\"kind\":\"uuid\",\"nullable\":true},{\"field\":\"day\",\"name\":\"day\",\"kind\":\"date\",\"nullable\":true},{\"field\":\"time\",\"name\":\"time\",\"kind\":\"datetime\",\"auto\":true},{\"field\":\"price\",\"name\":\"price\",\"kind\":\"decimal\",\"nullable\":true,\"digits\":18,\"scale\":2},{\"field\":\"level\",\"name\":\"level\",\"kind\":\"text\",\"max_len\":4,\"default\":\"low\",\"choices\":[\"high\",\"low\"]},{\"field\":\"data\",\"name\":\"data\",\"kind\":\"json\",\"outline\":\"dict[str,Any]\",\"nullable\":true},{\"field\":\"point\",\"name\":\"point\",\"kind\":\"json\",\"outline\":\"{seen:datetime,x:int}\",\"nullable\":true}],\"primary\":{\"name\":\"runs_pkey\",\"terms\":[[\"id\",false,null]],\"unique\":true},\"indexes\":[{\"name\":\"runs_name_key\",\"terms\":[[\"name\",false,null]],\"unique\":true},{\"name\":\"runs_text_time_desc_idx\",\"terms\":[[\"text\",false,255],[\"time\",true,null]],\"unique\":false}],\"refs\":[],\"checks\":[{\"name\":\"runs_count_ge\",\"label\":\"count_ge\",\"condition\":{\"test\":\">=\",\"of\":[{\"column\":\"count\"},{\"constant\":0,\"type\":{\"kind\":\"int\",\"scale\":0}}]}},{\"name\":\"runs_listed\",\"label\":\"listed\",\"condition\":{\"and\":[{\"or\":[{\"test\":\"==\",\"of\":[{\"column\":\"level\"},{\"constant\":\"low\",\"type\":{\"kind\":\"text\",\"scale\":0}}]},{\"test\":\"==\",\"of\":[{\"column\":\"level\"},{\"constant\":\"high\",\"type\":{\"kind\":\"text\",\"scale\":0}}]}]},{\"or\":[{\"and\":[{\"test\":\"is_null\",\"negated\":true,\"of\":[{\"column\":\"uuid\"}]},{\"test\":\"!=\",\"of\":[{\"column\":\"uuid\"},{\"constant\":\"00000000-0000-0000-0000-000000000007\",\"type\":{\"kind\":\"uuid\",\"scale\":0}}]}]},{\"test\":\"is_null\",\"negated\":false,\"of\":[{\"column\":\"uuid\"}]}]}]}},{\"name\":\"runs_named\",\"label\":\"named\",\"condition\":{\"or\":[{\"test\":\"contains\",\"negated\":true,\"of\":[{\"column\":\"name\"},{\"constant\":\"!\",\"type\":{\"kind\":\"text\",\"scale\":0}}]},{\"test\":\">\",\"of\":[{\"call\":\"day\",\"type\":{\"kind\":\"date\",\"scale\":0},\"of\":[{\"column\":\"time\"}]},{\"constant\":\"2000-01-01\",\"type\":{\"kind\":\"date\",\"scale\":0}}]}]}},{\"name\":\"runs_near\",\"label\":\"near\",\"condition\":{\"or\":[{\"test\":\"is_null\",\"negated\":false,\"of\":[{\"call\":\"+\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"abs\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"-\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"column\":\"real\"},{\"constant\":1.5,\"type\":{\"kind\":\"float\",\"scale\":0}}]}]},{\"call\":\"float\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"length\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"column\":\"name\"}]}]}]}]},{\"test\":\"<\",\"of\":[{\"call\":\"+\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"abs\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"-\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"column\":\"real\"},{\"constant\":1.5,\"type\":{\"kind\":\"float\",\"scale\":0}}]}]},{\"call\":\"float\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"length\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"column\":\"name\"}]}]}]},{\"constant\":99.0,\"type\":{\"kind\":\"float\",\"scale\":0}}]}]}},{\"name\":\"runs_priced\",\"label\":\"priced\",\"condition\":{\"or\":[{\"test\":\"is_null\",\"negated\":false,\"of\":[{\"column\":\"price\"}]},{\"test\":\"is_null\",\"negated\":false,\"of\":[{\"column\":\"price\"}]},{\"test\":\"<\",\"of\":[{\"column\":\"price\"},{\"constant\":\"100.25\",\"type\":{\"kind\":\"decimal\",\"scale\":2}}]}]}},{\"name\":\"runs_sane\",\"label\":\"sane\",\"condition\":{\"test\":\"<=\",\"of\":[{\"call\":\"float\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"when\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"test\":\"==\",\"of\":[{\"column\":\"flag\"},{\"constant\":true,\"type\":{\"kind\":\"bool\",\"scale\":0}}]},{\"call\":\"*\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"column\":\"count\"},{\"constant\":0,\"type\":{\"kind\":\"int\",\"scale\":0}}]},{\"constant\":0,\"type\":{\"kind\":\"int\",\"scale\":0}}]}]},{\"call\":\"*\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"coalesce\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"column\":\"real\"},{\"constant\":0.0,\"type\":{\"kind\":\"float\",\"scale\":0}}]},{\"constant\":0.0,\"type\":{\"kind\":\"float\",\"scale\":0}}]}]}},{\"name\":\"runs_sized\",\"label\":\"sized\",\"condition\":{\"and\":[{\"or\":[{\"and\":[{\"test\":\"is_null\",\"negated\":true,\"of\":[{\"call\":\"length\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"column\":\"blob\"}]}]},{\"test\":\"!=\",\"of\":[{\"call\":\"length\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"column\":\"blob\"}]},{\"constant\":9,\"type\":{\"kind\":\"int\",\"scale\":0}}]}]},{\"test\":\"is_null\",\"negated\":false,\"of\":[{\"call\":\"length\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"column\":\"blob\"}]}]}]},{\"or\":[{\"and\":[{\"test\":\"is_null\",\"negated\":true,\"of\":[{\"column\":\"blob\"}]},{\"test\":\"!=\",\"of\":[{\"column\":\"blob\"},{\"constant\":\"/w==\",\"type\":{\"kind\":\"bytes\",\"scale\":0}}]}]},{\"test\":\"is_null\",\"negated\":false,\"of\":[{\"column\":\"blob\"}]}]}]}},{\"name\":\"runs_timed\",\"label\":\"timed\",\"condition\":{\"test\":\"!=\",\"of\":[{\"call\":\"hour\",\"type\":{\"kind\":\"datetime\",\"scale\":0},\"of\":[{\"column\":\"time\"}]},{\"constant\":\"2000-01-01T05:00:00Z\",\"type\":{\"kind\":\"datetime\",\"scale\":0}}]}}]},{\"format\":2,\"name\":\"steps\",\"label\":\"steps\",\"columns\":[{\"field\":\"run_id\",\"name\":\"run_id\",\"kind\":\"int\"},{\"field\":\"number\",\"name\":\"number\",\"kind\":\"int\"},{\"field\":\"run_name\",\"name\":\"run_name\",\"kind\":\"text\",\"max_len\":20,\"nullable\":true}],\"primary\":{\"name\":\"steps_pkey\",\"terms\":[[\"run_id\",false,null],[\"number\",false,null]],\"unique\":true},\"indexes\":[{\"name\":\"steps_run_name_ref\",\"terms\":[[\"run_name\",false,null]],\"unique\":false}],\"refs\":[{\"name\":\"steps_run_id_fkey\",\"columns\":[\"run_id\"],\"target\":\"runs\",\"target_columns\":[{\"name\":\"id\",\"kind\":\"int\",\"scale\":0}],\"on_delete\":\"cascade\"},{\"name\":\"steps_run_name_fkey\",\"columns\":[\"run_name\"],\"target\":\"runs\",\"target_columns\":[{\"name\":\"name\",\"kind\":\"text\",\"scale\":0}],\"on_delete\":\"set_null\"}],\"checks\":[]}]','2027-01-02 02:31:33.542503',NULL);
/*!40000 ALTER TABLE `keelstore_migrations` ENABLE KEYS */;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!40101 SET character_set_client = utf8mb4 */;
CREATE TABLE `runs` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `name` varchar(64) NOT NULL COMMENT 'Who ran' CHECK (char_length(`name`) <= 20),
  `text` longtext DEFAULT NULL,
  `count` bigint(20) NOT NULL DEFAULT 0,
  `real` double DEFAULT NULL,
  `flag` tinyint(1) NOT NULL DEFAULT 0 CHECK (`flag` in (0,1)),
  `blob` longblob DEFAULT NULL,
  `uuid` char(36) CHARACTER SET ascii COLLATE ascii_bin DEFAULT NULL CHECK (`uuid` like '________-____-____-____-____________' and `uuid` = lcase(`uuid`)),
  `day` date DEFAULT NULL,
  `time` datetime(6) NOT NULL DEFAULT utc_timestamp(6),
  `price` decimal(18,2) DEFAULT NULL,
  `level` varchar(64) NOT NULL DEFAULT 'low' CHECK (`level` in ('high','low')),
  `data` longtext DEFAULT NULL CHECK (json_valid(`data`) or char_length(`data`) - char_length(replace(replace(`data`,'[',''),'{','')) >= 32),
  `point` longtext DEFAULT NULL CHECK (json_valid(`point`) or char_length(`point`) - char_length(replace(replace(`point`,'[',''),'{','')) >= 32),
  PRIMARY KEY (`id`),
  UNIQUE KEY `runs_name_key` (`name`),
  KEY `runs_text_time_desc_idx` (`text`(255),`time` DESC,`id` DESC),
  CONSTRAINT `runs_count_ge` CHECK (`count` >= 0),
  CONSTRAINT `runs_listed` CHECK ((`level` = 'low' or `level` = 'high') and (`uuid` is not null and `uuid` <> '00000000-0000-0000-0000-000000000007' or `uuid` is null)),
  CONSTRAINT `runs_named` CHECK (locate('!',`name`) = 0 or cast(`time` as date) > '2000-01-01'),
  CONSTRAINT `runs_near` CHECK (abs(`real` - 1.5e0 + 0) + cast(char_length(`name`) as double) + 0 is null or abs(`real` - 1.5e0 + 0) + cast(char_length(`name`) as double) + 0 < 99.0e0),
  CONSTRAINT `runs_priced` CHECK (`price` is null or `price` is null or `price` < 100.25),
  CONSTRAINT `runs_sane` CHECK (cast(case when `flag` = 1 then `count` * 0 else 0 end as double) <= coalesce(`real`,0.0e0) * 0.0e0 + 0),
  CONSTRAINT `runs_sized` CHECK ((octet_length(`blob`) is not null and octet_length(`blob`) <> 9 or octet_length(`blob`) is null) and (`blob` is not null and `blob` <> X'ff' or `blob` is null)),
  CONSTRAINT `runs_timed` CHECK (cast(cast(`time` as date) as datetime(6)) + interval hour(`time`) hour <> '2000-01-01T05:00:00')
) ENGINE=InnoDB AUTO_INCREMENT=901 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_nopad_bin ROW_FORMAT=DYNAMIC;
/*!40101 SET character_set_client = @saved_cs_client */;
/*!40000 ALTER TABLE `runs` DISABLE KEYS */;
INSERT INTO `runs` VALUES
(1,'plain',NULL,0,NULL,0,NULL,NULL,NULL,'0001-01-01 00:00:00.000000',NULL,'low',NULL,NULL),
(2,'Café 🚢 ','it\'s a \\ line\nand another',9223372036854775807,0.3333333333333333,1,0x00FF27,'80000000-0000-0000-0000-000000000abc','9999-12-31','2031-03-04 05:06:07.700001',-9999999999999999.99,'high','{\"z\":[1,1.0,1000000000000000000000000000000],\"a\":\"\\u0000é\"}','{\"x\":1,\"seen\":\"2031-03-04T00:00:00Z\"}');
/*!40000 ALTER TABLE `runs` ENABLE KEYS */;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!40101 SET character_set_client = utf8mb4 */;
CREATE TABLE `steps` (
  `run_id` bigint(20) NOT NULL,
  `number` bigint(20) NOT NULL,
  `run_name` varchar(64) DEFAULT NULL,
  PRIMARY KEY (`run_id`,`number`),
  KEY `steps_run_name_ref` (`run_name`,`run_id`,`number`),
  CONSTRAINT `steps_run_id_fkey` FOREIGN KEY (`run_id`) REFERENCES `runs` (`id`) ON DELETE CASCADE,
  CONSTRAINT `steps_run_name_fkey` FOREIGN KEY (`run_name`) REFERENCES `runs` (`name`) ON DELETE SET NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_nopad_bin ROW_FORMAT=DYNAMIC;
/*!40101 SET character_set_client = @saved_cs_client */;
/*!40000 ALTER TABLE `steps` DISABLE KEYS */;
INSERT INTO `steps` VALUES
(2,1,NULL),
(1,1,'Café 🚢 ');
/*!40000 ALTER TABLE `steps` ENABLE KEYS */;
/*!40103 SET TIME_ZONE=@OLD_TIME_ZONE */;
/*!40101 SET SQL_MODE=@OLD_SQL_MODE */;
/*!40014 SET FOREIGN_KEY_CHECKS=@OLD_FOREIGN_KEY_CHECKS */;
/*!40014 SET UNIQUE_CHECKS=@OLD_UNIQUE_CHECKS */;
/*!40101 SET CHARACTER_SET_CLIENT=@OLD_CHARACTER_SET_CLIENT */;
/*!40101 SET CHARACTER_SET_RESULTS=@OLD_CHARACTER_SET_RESULTS */;
/*!40101 SET COLLATION_CONNECTION=@OLD_COLLATION_CONNECTION */;
/*!40111 SET SQL_NOTES=@OLD_SQL_NOTES */;
